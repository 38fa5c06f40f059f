"""The list of the API's routes, each with the least role that may call it."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from rackpulse.app.api import answers, questions
from rackpulse.app.api.commands import run_command
from rackpulse.app.auth.viewer import Role
from rackpulse.app.components.store import StoreAccess


class Endpoint(NamedTuple):
    method: Literal["GET", "POST"]
    path: str
    least_role: Role
    question: type[questions.Question]
    answer: Callable[[StoreAccess, Any], answers.Answer]
    reply: str
    """The name of its reply's schema in the OpenAPI description."""
    summary: str


ENDPOINTS = [
    Endpoint("GET", "/me", "user", questions.Question, answers.me, "Me", "Who you are, and your role"),
    Endpoint("GET", "/nodes", "operator", questions.NodesQuestion, answers.nodes, "Nodes", "Nodes, by name"),
    Endpoint("GET", "/jobs", "user", questions.JobsQuestion, answers.jobs, "Jobs", "Runs and their findings"),
    Endpoint(
        "GET", "/jobs/{job_id:path}", "user", questions.JobQuestion, answers.job, "Jobs",
        "One job's runs, oldest first, with their metrics, nodes, GPUs and what to change in the script",
    ),
    Endpoint(
        "GET", "/efficiency", "user", questions.EfficiencyQuestion, answers.efficiency_report, "Efficiency",
        "What was reserved and used; without a period, in the last minute or two",
    ),
    Endpoint(
        "GET", "/alerts", "user", questions.AlertsQuestion, answers.alerts, "Alerts",
        "The alerts that fired in the period, the most urgent first",
    ),
    Endpoint("GET", "/alerts/{alert_id}", "user", questions.AlertQuestion, answers.alert, "Alert", "By id"),
    Endpoint(
        "GET", "/incidents", "operator", questions.IncidentsQuestion, answers.incidents, "Incidents",
        "The failures of nodes that lasted into the period, the newest first",
    ),
    Endpoint(
        "POST", "/sql", "operator", questions.SqlQuestion, answers.sql, "Rows",
        "A query's rows, under the limits of the SQL page",
    ),
    Endpoint(
        "POST", "/commands", "user", questions.CommandQuestion, run_command, "Output",
        "What a reading command prints. It serves `rackpulse --server`",
    ),
]  # fmt: skip
