"""A saved view for MLflow's UI, whose own first page lists every trial and shows no times."""

import json

_NAME = "problems"
_RUN_NAME = "attributes.`Run Name`"
_COLUMNS = [
    *("metrics.`time_us`", "tags.`origin`", "metrics.`speedup`", "metrics.`roofline_share`"),
    *("tags.`names`", "tags.`winner`"),
]
_VIEW = {
    "searchFilter": 'tags.kind != "trial"',  # leaves each problem with its best trial under it
    "selectedColumns": _COLUMNS,
    "columnOrder": [_RUN_NAME, *_COLUMNS],
    "columnWidths": {_RUN_NAME: 400, "tags.`winner`": 440},
}

EXPERIMENT_TAGS = {
    "mlflow.experimentKind": "custom_model_development",  # or it opens as a language model's
    f"mlflow.sharedViewState.{_NAME}": json.dumps(_VIEW),
}


def page_of(experiment_id: str) -> str:
    query = f"workflowType=machine_learning&viewStateShareKey={_NAME}"
    return f"#/experiments/{experiment_id}/runs?{query}"
