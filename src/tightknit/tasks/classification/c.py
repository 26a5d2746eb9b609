"""A classifier's outputs in a C file."""

import re
from typing import TYPE_CHECKING

from tightknit.export.c.encoder import Lines
from tightknit.export.c.model import apply_output, each
from tightknit.export.c.source import CSource, function, number
from tightknit.tables.kinds import label_of

if TYPE_CHECKING:
    from tightknit.tasks.classification.task import Classification


def outputs(task: "Classification", source: CSource) -> tuple[list[str], Lines]:
    """Return the names of a classifier's outputs, and the C statements that compute them.

    Unless the task is multilabel, also add the class names and the function that picks a class to
    `source`.
    """
    names = task.output_names
    if not task.multilabel:
        source.strings("classes", classes := list(map(label_of, task.classes)), True)
        # As in `decision_function`, a binary task's margin is the second class's.
        names = classes if task.gives_probabilities else classes[task.is_binary :]
        if task.is_binary:
            source.publish("const long $positive", _positive_class(task))
        head = "long $class(const double *y)"
        source.publish(head, function(head, _choice(task, len(names))))
    return names, _statements(task, source)


def _statements(task: "Classification", source: CSource) -> Lines:
    """Yield the C statements that compute the probabilities, or else the decision values."""
    n_outputs = task.n_outputs
    if not task.gives_probabilities:
        yield apply_output(source, task)
        if task.is_binary and n_outputs == 2:
            yield "y[0] = s[1] - s[0];"
        else:
            yield each(n_outputs, f"y[j] = s[j] - {0.5 * (task.loss.targets == 'real')};")
    elif n_outputs == 1:
        yield "y[0] = $sigmoid(-s[0]), y[1] = $sigmoid(s[0]);"
    elif task.multilabel:
        yield each(n_outputs, "y[j] = $sigmoid(s[j]);")
    else:  # A sigmoid sets each class against the rest.
        log_sigmoid = "fmin(s[j], 0) - log1p(exp(-fabs(s[j])))"
        logs = "s[j]" if task.head.output == "softmax" else log_sigmoid
        yield each(n_outputs, f"y[j] = {logs};")
        yield f"$softmax(y, {n_outputs});"


def _positive_class(task: "Classification") -> str:
    """Return the C definition of the positive class's index, under a comment that names it."""
    name = re.sub(r"[^\w .,:;=+()<>-]", "_", task.output_names[0][:60], flags=re.ASCII)
    rule = f", which is predicted from a probability of {task.threshold or 0.5:.4g} up"
    comment = f'/* The positive class is "{name}"{rule * task.has_threshold}. */'
    return f"{comment}\nconst long $positive = {task.positive};"


def _choice(task: "Classification", n_values: int) -> list[str]:
    if task.threshold is not None:
        comparison = f"y[{task.positive}] >= {number(task.threshold)}"
        return [f"return {comparison};" if task.positive else f"return !({comparison});"]
    if n_values == 1:
        return ["return y[0] > 0;"]
    return ["long best = 0;", each(n_values, "if (y[j] > y[best]) best = j;"), "return best;"]
