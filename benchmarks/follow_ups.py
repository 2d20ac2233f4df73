"""What a chat of follow-up questions on one table sends to the model, and how often a request's start changes.

python benchmarks/follow_ups.py [--questions 25]

The tools and the requests are real. The model is a script, which makes one query for each question and answers briefly.
"""

import argparse
import contextlib
import json
import os
import random
import tempfile
import threading
from datetime import date, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import pairwise
from pathlib import Path

from toolrig import Agent, toolkits

ANSWER = "The first rows lead clearly, and the others lie close together. Say if you want this by month or as a chart."


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        body, bodies = json.loads(raw), self.server.bodies
        bodies.append((len(raw), [body.get("tools"), *body["messages"]]))
        message = {"content": ANSWER}
        if body["messages"][-1]["role"] == "user":
            sql = (
                "SELECT date, region, product, sum(amount) AS sales FROM 'sales.csv' GROUP BY ALL "
                f"ORDER BY 4 DESC, 1, 2, 3 LIMIT {self.server.rows} OFFSET {len(bodies)}"
            )
            function = {"name": "query_data", "arguments": json.dumps({"sql": sql})}
            message = {"tool_calls": [{"id": f"call_{len(bodies)}", "function": function}]}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": message}]}).encode())

    def log_message(self, *_):
        pass


def write_table():
    chance, lines = random.Random(1), ["date,region,product,amount"]
    for _ in range(5000):
        day, region = date(2025, 1, 1) + timedelta(chance.randrange(365)), chance.choice(["North", "South", "East"])
        lines.append(f"{day},{region},Product {chance.randrange(40)},{chance.randrange(100, 900_000) / 100}")
    Path("sales.csv").write_text("\n".join(lines))


def chat(server, rows, questions):
    server.rows, server.bodies = rows, []
    agent = Agent("bench", [*toolkits.data(), *toolkits.files(), *toolkits.calculator()], store=":memory:")
    for number in range(questions):
        run = agent.run(f"Question {number}: which days and products in sales.csv come next?", thread="chat")
        assert run.answer == ANSWER and run.calls[0].ok
    sizes, requests = zip(*server.bodies, strict=True)
    breaks = sum(later[: len(earlier)] != earlier for earlier, later in pairwise(requests))
    kilobytes = (f"{size / 1000:,.0f}" for size in (sizes[0], max(sizes), sum(sizes)))
    return f"| {rows} | {' | '.join(kilobytes)} | {breaks} of {len(sizes)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, default=25)
    questions = parser.parse_args().questions
    print("| Rows in each result | First request, KB | Largest | All | Requests whose start changed |")
    print("|---|---|---|---|---|")
    with HTTPServer(("127.0.0.1", 0), Model) as server, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        os.environ.update(OPENAI_BASE_URL=f"http://127.0.0.1:{server.server_port}/v1", OPENAI_API_KEY="bench")
        with contextlib.chdir(folder):
            write_table()
            for rows in (10, 50, 120, 300, 1000):
                print(chat(server, rows, questions), flush=True)


if __name__ == "__main__":
    main()
