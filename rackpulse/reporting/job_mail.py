"""The short form of a job's report as a mail, in plain text and in HTML."""

import shlex
from urllib.parse import urlencode

from rackpulse.analysis.jobs.brief import Brief
from rackpulse.config.dashboard import DashboardSettings
from rackpulse.config.login import public_origin
from rackpulse.presentation.formatting import counted
from rackpulse.reporting.rendering import render
from rackpulse.sinks.notify.smtp import Mail
from rackpulse.system.logs import printable


def job_mail(subject: str, brief: Brief, dashboard: DashboardSettings) -> Mail:
    """The mail links to the dashboard only if that has a `public_url`, which readers can reach."""
    brief, origin = brief.without_other_jobs(), public_origin(dashboard)
    job_id = brief.row["alias"] or brief.row["job_id"]
    link = origin and f"{origin}/jobs?{urlencode({'job': job_id})}"
    more = f", with {counted(len(brief.others), 'more finding')}" if brief.others else ""
    full, command = f"The full report{more}", f"rackpulse job {shlex.quote(job_id)}"
    width = max((len(title) for title, _ in brief.facts), default=0)
    # No line starts with a user's text: to some mail programs, a tilde there is a command.
    lines = [brief.title, *(f"  {title:{width}}  {text}" for title, text in brief.facts)]
    for title, findings in brief.sections:
        lines += ["", title]
        for finding in findings:
            lines.append(f"  {finding.title}: {finding.evidence}")
            lines += [f"    {finding.change}"] if finding.change else []
    lines += ["", brief.note] if brief.note else []
    lines += ["", f"{full}: {link or command}"]
    html = render("job.html", brief=brief, full=full, link=link, command=command)
    return Mail(subject, "".join(f"{printable(line)}\n" for line in lines), html)
