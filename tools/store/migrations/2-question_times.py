"""Format 1 kept the time of a question only beside it."""

import json

from toolrig.tools.store.migrations import Database


def migrate(database: Database) -> None:
    for id, text, created in database.execute("SELECT id, question, created FROM toolrig_approvals"):
        question = json.loads(text)
        question["pending"]["created"] = created
        database.execute("UPDATE toolrig_approvals SET question = ? WHERE id = ?", json.dumps(question), id)
