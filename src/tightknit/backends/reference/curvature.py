"""Hessian-vector products, Gauss-Newton products and Jacobians, in plain array code.

These support networks with no embeddings, input scales or mixed activations. A product with v is
the directional derivative of the gradient as theta moves along v (Pearlmutter, 1994). Each
`moved_x` below is the directional derivative of x.
"""

from tightknit.backends.reference.network import ArrayNetwork
from tightknit.core.activations import activation_named
from tightknit.core.architecture import Key
from tightknit.core.arrays import Array
from tightknit.core.data import DataSet
from tightknit.core.missing_targets import where_known


class ReferenceCurvature:
    """An operator that multiplies a vector by the Hessian of the weighted sum of losses.

    Unless `exact`, it multiplies by the Gauss-Newton matrix instead. That is the sum over rows of
    J'BJ, where J is the outputs' Jacobian and B is the loss's second derivative.
    """

    def __init__(self, net: ArrayNetwork, p: dict[Key, Array], rows: DataSet, exact: bool) -> None:
        self._net, self._p, self._exact, self._targets = net, p, exact, rows.targets
        self._forward = forward = net.forward(p, rows.features)
        self._weights = 1.0 if rows.weights is None else rows.weights[:, None]
        if not exact:
            return
        # The ordinary backward pass, which the Hessian product differentiates.
        last = net.architecture.n_layers - 1
        self._deltas = {last: self._weights * net.losses(forward.scores, self._targets)[1]}
        self._curvatures = {}
        for layer in reversed(range(last)):
            activation = activation_named(net.architecture.activations[layer])
            in_z = self._deltas[layer + 1] @ p["weights", layer + 1].T
            self._deltas[layer] = in_z * forward.derivatives[layer]
            s, z = forward.sums[layer], forward.inputs[layer + 1]
            self._curvatures[layer] = in_z * activation.second_derivative(net.xp, s, z)

    def __call__(self, direction: Array) -> Array:
        net, p, forward, xp = self._net, self._p, self._forward, self._net.xp
        v, n_layers = net.unpack(direction), net.architecture.n_layers
        moved_z, moved_s = [xp.zeros_like(forward.inputs[0])], []
        for layer in range(n_layers):
            direct = forward.inputs[layer] @ v["weights", layer] + v.get(("bias", layer), 0.0)
            moved_s.append(direct + moved_z[layer] @ p["weights", layer])
            if layer < n_layers - 1:
                moved_z.append(forward.derivatives[layer] * moved_s[layer])

        moved_delta = self._weights * self._through_loss(moved_s[-1])
        if not self._exact:
            return net.backward(p, forward, moved_delta)
        product: dict[Key, Array] = {}
        for layer in reversed(range(n_layers)):
            z, delta = forward.inputs[layer], self._deltas[layer]
            product["weights", layer] = z.T @ moved_delta + moved_z[layer].T @ delta
            product["bias", layer] = xp.sum(moved_delta, axis=0)
            if layer > 0:
                in_z = moved_delta @ p["weights", layer].T + delta @ v["weights", layer].T
                bent = self._curvatures[layer - 1] * moved_s[layer - 1]
                moved_delta = in_z * forward.derivatives[layer - 1] + bent
        return net.pack(product)

    def _through_loss(self, moved: Array) -> Array:
        """Multiply each row of `moved` by the Hessian of that row's loss.

        The Hessian is with respect to the last layer's pre-activations. Unless `exact` was set, its
        Gauss-Newton approximation is used.
        """
        net, xp, s, y = self._net, self._net.xp, self._forward.scores, self._targets
        if net.architecture.output == "softmax":
            z = net.apply_output("softmax", s)
            curvatures = z if net.loss.targets == "classes" else where_known(2 * z * z, y, xp)
            if self._exact and net.loss.is_least_squares:
                curvatures = curvatures + net.losses(s, y)[1]
            terms = curvatures * (moved - xp.sum(z * moved, axis=1, keepdims=True))
            return terms - z * xp.sum(terms, axis=1, keepdims=True)
        output = activation_named(net.loss.chained_output(net.architecture.output))
        u = output.value(xp, s)
        loss, point = net.loss, (xp, u, y, net.loss_parameters)
        curvatures = loss.second_derivative(*point) * output.derivative(xp, s, u) ** 2
        if self._exact:
            curvatures = curvatures + loss.derivative(*point) * output.second_derivative(xp, s, u)
        else:  # A user's loss may not be convex.
            curvatures = xp.where(curvatures < 0, 0.0, curvatures)
        return where_known(curvatures, y, xp) * moved


def jacobian(net: ArrayNetwork, p: dict[Key, Array], features: Array) -> Array:
    """Return the outputs' Jacobian with respect to theta, as (rows, outputs, parameters).

    It backpropagates from each output in turn, without summing over the rows.
    """
    xp, architecture, forward = net.xp, net.architecture, net.forward(p, features)
    s, n_rows = forward.scores, features.shape[0]
    z, per_output = net.apply_output(architecture.output, s), []
    units = xp.eye(s.shape[1], dtype=s.dtype, device=net.device)
    for k in range(s.shape[1]):
        unit = units[k, :]
        if architecture.output == "softmax":
            delta = z[:, k : k + 1] * (unit - z)
        else:
            delta = unit * activation_named(architecture.output).derivative(xp, s, z)
        parts: dict[Key, Array] = {}
        for layer in reversed(range(architecture.n_layers)):
            outer = forward.inputs[layer][:, :, None] * delta[:, None, :]
            parts["weights", layer], parts["bias", layer] = xp.reshape(outer, (n_rows, -1)), delta
            if layer > 0:
                delta = (delta @ p["weights", layer].T) * forward.derivatives[layer - 1]
        per_output.append(xp.concat([parts[key] for key in architecture.parts], axis=1))
    return xp.stack(per_output, axis=1)
