"""One thread's forward and backward passes, planned as kernel calls on its own buffers.

As elsewhere, s is a layer's pre-activation and z its output. The *deltas* of a layer are the loss's
derivatives with respect to its s.
"""

from collections.abc import Callable, Container
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.cpu.corruption import Corrupter
from tightknit.backends.cpu.gradients import WeightGradient, even_share, skipping_pays
from tightknit.backends.cpu.input_layer import InputLayer
from tightknit.backends.cpu.memory import Buffer, DataBuffers, Layout
from tightknit.backends.cpu.team import Program, Programs
from tightknit.core.activations import activation_named
from tightknit.core.architecture import Key
from tightknit.core.losses import Loss
from tightknit.kernels import heads, products, rows, sparse, units
from tightknit.kernels.skipping import WIDEST
from tightknit.kernels.targets import Target

_ROWS_FOR_DOT_PRODUCTS = 2


class Hidden(NamedTuple):
    """The values that a hidden layer saves in the forward pass, for backpropagation.

    `kept` holds the layer's outputs if `activation` is given, and its derivative is then computed
    from them. It holds the derivatives themselves if `activation` is None. If the layer blends
    its activation with the identity, `gaps` holds the outputs' derivatives with
    respect to the blend's weights.
    """

    kept: Buffer
    activation: str | None
    gaps: Buffer


class Slabs(NamedTuple):
    """The layers whose matrix products are split between parallel tasks by columns, not by rows.

    In those layers, each task computes its own range of columns, or *slab*, for the whole batch.
    """

    layers: Container[int] = ()
    task: int = 0
    n_tasks: int = 1
    batch_size: int = 0


class Pass:
    """A builder of the kernel calls for the forward and backward passes of one parallel task.

    Its methods compute nothing. They append kernel calls to `programs`, and return the buffers that
    those calls will fill.
    """

    slabs = Slabs()
    bfloat16 = False  # applies to the layers' matrix products that are planned after it is set

    def __init__(
        self,
        layout: Layout,
        target: Target,
        block_rows: int,
        theta: NDArray[Any],
        data: DataBuffers,
        room: Callable[[int], Buffer] | None = None,
    ) -> None:
        """Start with empty lists of kernel calls.

        `room` allocates a buffer with a given number of columns, by default for one block of rows.
        """
        self.block = room or partial(layout.block, block_rows)
        self.layout, self.architecture = layout, layout.architecture
        self.programs = Programs(*(Program(target, layout.dtype) for _ in range(3)))
        self.add = self.programs.each_block.add
        self.data, self.block_rows, self._target = data, block_rows, target
        self.parameters = self.buffers(theta)
        self.nothing = Buffer(np.empty((0, 0), layout.dtype))
        self.input_layer = InputLayer(layout, self.programs, self.parameters)
        self.corrupter = Corrupter(None, layout, self.add)
        self.inputs: list[Buffer] = []  # each layer's input
        self.hidden: list[Hidden] = []
        # For each slab, its position among the kernel calls, and its program.
        self._cuts: list[tuple[int, Program]] = []

    def stages(self, update: Program) -> list[Programs]:
        """Split the kernel calls into stages, between which the threads synchronise.

        A stage ends at each matrix product that is shared between tasks by columns. The last stage
        ends with `update`, the program that updates the parameters.
        """
        before, calls, after, _ = self.programs
        nothing, first, stages = Program(self._target, self.layout.dtype), 0, []
        for stop, slab in self._cuts:
            stages.append(Programs(before, calls[first:stop], nothing, slab))
            before, first = nothing, stop
        return [*stages, Programs(before, calls[first:], after, update)]

    def buffers(self, plane: NDArray[Any]) -> dict[Key, Buffer]:
        """Return a buffer for each parameter array in one padded parameter vector.

        A bias gets a row stride of 0, so that it broadcasts over the rows of a block.
        """
        return {
            key: Buffer(np.broadcast_to(view[0], view.shape) if key[0] == "bias" else view)
            for key, view in self.layout.views(plane).items()
        }

    def gathered(self, source: Buffer, columns: int) -> Buffer:
        """Add a kernel call that copies the current block of rows from `source` to a new buffer.

        Return that buffer.
        """
        out = self.block(columns)
        self.add(rows.gather, source, out)
        return out

    def first_inputs(self) -> Buffer:
        """Add the kernel calls that produce the first layer's inputs, and return their buffer.

        Sparse features are read in place, so for them the buffer is empty.
        """
        if self.data.index_bits:
            return self.nothing
        features = self.gathered(self.data.features, self.architecture.n_features)
        self.corrupter.inputs(features, self.data.features)
        return self.input_layer.forward(features, self.block)

    def activated(self, values: Buffer, activation: str) -> Buffer:
        """Add a kernel call that applies the activation to `values` in place.

        Return the buffer that will hold the activation's derivatives.
        """
        derivatives, options = self.block(values.array.shape[1]), {"dropout": False, "mixed": False}
        arguments = values, derivatives, self.nothing, self.nothing, 0
        self.add(units.activate_for_training, *arguments, activation=activation, **options)
        return derivatives

    def features(self, training: bool = False, dropout: bool = False) -> Buffer:
        """Add the hidden layers' forward pass, and return the buffer of the last one's outputs."""
        z, mixed = self.first_inputs(), self.architecture.mixed
        for layer, activation in enumerate(self.architecture.activations):
            fused = activation_named(activation).piecewise_linear and not dropout and not mixed
            z = self.layer(layer, z, activation if fused else "identity")
            mixes = self.parameters.get(("mix", layer), self.nothing)
            if fused:
                self.hidden.append(Hidden(z, activation, self.nothing))
            elif training:
                derivatives = self.block(self.architecture.widths[layer + 1])
                gaps = self.block(self.architecture.widths[layer + 1]) if mixed else self.nothing
                options = {"activation": activation, "dropout": dropout, "mixed": mixed}
                self.add(units.activate_for_training, z, derivatives, mixes, gaps, layer, **options)
                self.hidden.append(Hidden(derivatives, None, gaps))
            else:
                self.add(units.activate, z, mixes, activation=activation, mixed=mixed)
        return z

    def scores(self, training: bool = False, dropout: bool = False) -> Buffer:
        """Add the whole forward pass, and return the buffer of the last layer's pre-activations."""
        features = self.features(training, dropout)
        return self.layer(self.architecture.n_layers - 1, features, "identity")

    def outputs(self) -> Buffer:
        values, output = self.scores(), self.architecture.output
        if output == "softmax":
            self.add(heads.softmax, values)
        elif output != "identity":
            self.add(units.activate, values, self.nothing, activation=output, mixed=False)
        return values

    def loss_inputs(self, loss: Loss) -> tuple[Buffer, ...]:
        """Return buffers of the targets, the sample weights and the loss's parameters."""
        loss_parameters = self.layout.matrix(1, self.architecture.widths[-1])
        loss_parameters[:] = loss.per_output(self.architecture.widths[-1])
        targets = self.gathered(self.data.targets, self.data.target_columns)
        self.corrupter.targets(targets)
        weights = self.gathered(self.data.weights, 1) if self.data.weighted else self.data.ones
        return targets, weights, Buffer(loss_parameters)

    def loss(self, loss: Loss, scores: Buffer, inputs: tuple[Buffer, ...] = ()) -> Buffer:
        """Add the kernel calls that sum the loss over the rows.

        Return the buffer of its derivatives with respect to `scores`, the last pre-activations.
        `inputs` is the result of `loss_inputs`, if the caller already has it.
        """
        deltas = self.block(self.architecture.widths[-1])
        arguments = scores, *(inputs or self.loss_inputs(loss)), deltas
        output = loss.chained_output(self.architecture.output)
        if loss.targets == "classes":
            self.add(heads.cross_entropy, *arguments, indexed=self.data.target_columns == 1)
        elif output == "softmax":
            self.add(heads.softmax, scores)
            self.add(heads.pointwise_loss, *arguments, loss=loss.name, output="identity")
            self.add(heads.through_softmax, scores, deltas)
        else:
            kernel = heads.lone_loss if self.architecture.widths[-1] == 1 else heads.pointwise_loss
            self.add(kernel, *arguments, loss=loss.name, output=output)
        return deltas

    def backward(
        self, deltas: Buffer, plane: NDArray[Any], leaving: Container[int] = ()
    ) -> dict[int, Buffer]:
        """Add the kernel calls for backpropagation, which write the gradient to the vector `plane`.

        `deltas` are the loss's derivatives with respect to the last layer's pre-activations. Return
        the same derivatives for every layer. The weight gradients of the layers in `leaving` are
        skipped.
        """
        gradient, every_deltas = self.buffers(plane), {}
        for layer in reversed(range(self.architecture.n_layers)):
            every_deltas[layer] = deltas
            self.layer_gradient(layer, deltas, gradient, with_weights=layer not in leaving)
            if layer > 0:
                below = self.block(self.architecture.widths[layer])
                self.step_back(layer, deltas, below)
                if self.architecture.mixed:
                    kept, _, gaps = self.hidden[layer - 1]
                    self.add(units.mix_gradient, kept, gaps, below, gradient["mix", layer - 1])
                deltas = below
        self.input_layer.backward(deltas, gradient, self.block)
        return every_deltas

    def step_back(self, layer: int, deltas: Buffer, below: Buffer) -> None:
        """Add the kernel call that backpropagates through one layer.

        From `deltas`, the loss's derivatives with respect to this layer's pre-activations, it
        computes the previous layer's and writes them to `below`.
        """
        kept, activation, _ = self.hidden[layer - 1]
        if self.architecture.mixed:  # `mix_gradient` applies the derivatives.
            kept = self.layout.ones(kept.array.shape[1])
        add, span, n_rows = self._share(layer, below)
        weights = Buffer(self.parameters["weights", layer].array[span])
        method = self._method(layer, weights.array.shape[::-1])
        if n_rows <= _ROWS_FOR_DOT_PRODUCTS and not self.bfloat16:
            method = "dots"
        arguments = deltas, weights, kept.columns(span), below.columns(span)
        add(products.input_gradient, *arguments, activation=activation, method=method)

    def weight_gradient(self, layer: int, deltas: Buffer, most_rows: int) -> WeightGradient:
        is_scaled = layer == 0 and self.architecture.scaled
        inputs = self.input_layer.unscaled if is_scaled else self.inputs[layer]
        are_zeros = layer == 0 and self.data.mostly_zeros
        return WeightGradient(
            self.layout, inputs, deltas, most_rows, self._method(layer), are_zeros
        )

    def layer_gradient(
        self, layer: int, deltas: Buffer, gradient: dict[Key, Buffer], with_weights: bool = True
    ) -> None:
        out, bits = gradient["weights", layer], self.data.index_bits
        if with_weights and layer == 0 and bits:
            self.add(sparse.sparse_weight_gradient, self.data.sparse, deltas, out, index_bits=bits)
        elif with_weights:
            whole = self.weight_gradient(layer, deltas, self.block_rows)
            whole.add_to(self.programs.each_block, out)
        if self.architecture.bias:
            self.add(units.column_sums, deltas, gradient["bias", layer])

    def affine(self, layer: int, parameters: dict[Key, Buffer], activation: str) -> Buffer:
        """Add the kernel call for a layer's `activation(inputs @ weights + bias)`.

        The weights and bias come from `parameters`. Return the buffer of the result.
        """
        out, bits = self.block(self.architecture.widths[layer + 1]), self.data.index_bits
        bias = parameters.get(("bias", layer), self.nothing)
        arguments = [parameters["weights", layer], bias, out]
        if layer == 0 and bits:
            options = {"activation": activation, "index_bits": bits}
            self.add(sparse.sparse_product, self.data.sparse, *arguments, **options)
        else:
            add, span, _ = self._share(layer, out)
            if layer in self.slabs.layers:
                arguments = [matrix.columns(span) for matrix in arguments]
            method = self._method(layer - 1, arguments[0].array.shape)
            options = {"activation": activation, "method": method}
            add(products.forward_product, self.inputs[layer], *arguments, **options)
        return out

    def layer(self, layer: int, inputs: Buffer, activation: str) -> Buffer:
        self.inputs.append(inputs)
        return self.affine(layer, self.parameters, activation)

    def _share(self, layer: int, out: Buffer) -> tuple[Callable[..., None], slice, int]:
        """Return which part of a matrix product this parallel task computes, and where to add it.

        The result is the function that adds the kernel call, the slice of the columns of `out` to
        fill, and the maximum number of rows.
        """
        if layer not in self.slabs.layers:
            return self.add, slice(None), self.block_rows
        _, task, n_tasks, batch_size = self.slabs
        slab = Program(self._target, self.layout.dtype)
        self._cuts.append((len(self.programs.each_block), slab))
        n_columns, panel = out.array.shape[1], WIDEST * self.layout.lanes
        unit = panel if n_columns >= n_tasks * panel else self.layout.line
        span = even_share(n_columns, unit, task, n_tasks)
        return slab.add, span, batch_size

    def _method(self, layer: int, shape: tuple[int, ...] = ()) -> products.Method:
        """Choose the matrix-product kernel for multiplying a layer's outputs or deltas.

        The choice is "bfloat16", "skipping" (which skips zeros, as after ReLU) or the dense
        "tiles". Layer -1 stands for the inputs. `shape` is the other operand's shape, if known.
        """
        if self.bfloat16:
            return "bfloat16"
        names, mixed = self.architecture.activations, self.architecture.mixed
        is_half_zero = layer < 0 and self.data.mostly_zeros
        if 0 <= layer < len(names) and not mixed:
            is_half_zero = activation_named(names[layer]).switches_off
        pays = is_half_zero and (not shape or skipping_pays(self.layout, *shape))
        return "skipping" if pays else "tiles"
