"""Compare the time of `braintrace study`, with 20 stand-in models, with its slowest stage.

The comparison of the runs is timed too. The models are spread over --servers. Each server delays
its replies so that its models together last --seconds. The judge is twice as fast.
"""

import argparse
import tempfile
import time
from pathlib import Path

import stand_in_scans
import yaml
from measuring import braintrace
from stand_in_items import write_items
from stand_in_servers import Server, verdict

from braintrace_eval.items import load_items

MODELS, CONCURRENCY, JUDGE_CONCURRENCY = 20, 32, 8


def _reply(body: bytes) -> str:
    """Make up a reply that differs between models, so that no cached verdict is reused."""
    return f"{'ABC'[hash(body) % 3]}) It looks like case {hash(body[:200]) % 10**6}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="the share of the release")
    parser.add_argument("--servers", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=2400)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        stand_in_scans.use_places_under(root)
        uids = write_items(root / "items", arguments.scale)
        stand_in_scans.write_mr_rate(root / "mr", uids, stand_in_scans.tiny_studies(len(uids)))
        references = load_items(str(root / "items")).references
        of_a_run = arguments.seconds * arguments.servers / MODELS
        to_judge = sum(not reference.closed for reference in references)
        judge = Server(verdict, of_a_run / 2 * JUDGE_CONCURRENCY / to_judge)
        latency = of_a_run * CONCURRENCY / len(references)
        servers = [Server(_reply, latency) for _ in range(arguments.servers)]
        models = [
            {"model": f"m{n}", "base_url": servers[n % len(servers)].url} for n in range(MODELS)
        ]
        study = {"out": "study", "judge": "j", "judge_url": judge.url, "concurrency": CONCURRENCY}
        (root / "study.yaml").write_text(
            yaml.safe_dump(study | {"baseline": "m0", "models": models})
        )

        whole = braintrace("study", root / "study.yaml")
        ended = time.time()
        slowest = max(len(server.replied_at) for server in servers) * latency / CONCURRENCY
        last_report = max(path.stat().st_mtime for path in root.glob("study/runs/*/report.html"))
        print(
            f"{MODELS} models of {len(references):,} instances on {len(servers)} servers. The "
            f"slowest alone: {slowest:.0f} s. The whole command: {whole}; "
            f"{whole.seconds / slowest:.2f} times that. Comparing: {ended - last_report:.0f} s."
        )


if __name__ == "__main__":
    main()
