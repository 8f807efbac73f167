"""Finding things on the dashboard, and small dumps to show on it."""

import json

import numpy as np

from tests.serving import save_tensor


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def headline(page):
    return page.get_by_role("heading", level=1)


def click_chart(chart, x, y):
    """At a place given in the units of the chart's axes."""
    chart.scroll_into_view_if_needed()
    left, top = chart.locator(".js-plotly-plot").evaluate(
        """({_fullLayout: {xaxis, yaxis}}, [x, y]) => [xaxis._offset + xaxis.d2p(x), yaxis._offset + yaxis.d2p(y)]""",
        [x, y],
    )
    chart.click(position={"x": left, "y": top}, delay=150)


def statistics(value, **others):
    stats = dict.fromkeys(("Max", "Min", "Mean", "Norm"), value)
    return {"type": "torch.Tensor", "dtype": "torch.float32", "shape": [1], **stats, **others}


def save_statistics(dump, outputs, step=0, rank=0):
    """Writes one step of an msprobe dump, with an operation for each output."""
    data = {f"Torch.add.{number}.forward": {"output": [output]} for number, output in enumerate(outputs)}
    file = dump / f"step{step}/rank{rank}/dump.json"
    file.parent.mkdir(parents=True)
    file.write_text(json.dumps({"task": "statistics", "level": "L1", "data": data}))


def tensor_view(api, folder, values):
    """The address of a new dump's one tensor."""
    save_tensor(folder, "Add-op1", np.asarray(values))
    dump = api.register(folder)
    return f"/dumps/{dump}/tensors/{api.all(f'/dumps/{dump}/tensors')[0]['id']}"
