"""`cds ask` beside `--method direct` on five everyday kinds of question, with your settings and a real model.

    python -m benchmarks.tour [OPTIONS OF cds ask]

Seconds are wall time from start to exit, so they include loading the embedded model.
"""

import json
import subprocess
import sys
import time

QUESTIONS = {
    "Greeting": "Hi, how are you?",
    "Fact": "What is the capital of Australia?",
    "Word problem": "A cinema has 16 rows of 24 seats. 5/8 are sold, and 9 others are broken. How many are free?",
    "Logic puzzle": "Ed finished before Flo but after Gus. Hal was after Flo, and Ivy before Gus. Who was third?",
    "Function": "Write a Python function count_vowels(text).\n>>> count_vowels('Idea')\n3\n>>> count_vowels('sky')\n0",
}


def print_comparison(options: list[str]) -> None:
    print("| Question | Method | Calls | Fresh | Output | Seconds | Status | Evidence | Answer |\n" + "|---" * 9 + "|")
    for name, question in QUESTIONS.items():
        for method in ("cds", "direct"):
            command = [sys.executable, "-m", "cds_tui", "ask", "--json", "-q", "--method", method, *options, question]
            start = time.monotonic()
            result = json.loads(subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE).stdout)
            counts = [result["usage"][key] for key in ("calls", "fresh_input", "output")]
            cells = [name, method, *counts, round(time.monotonic() - start), result["status"], result["evidence"]]
            print("", *cells, repr((result["answer"] or result["note"])[-150:]), "", sep=" | ", flush=True)


if __name__ == "__main__":
    print_comparison(sys.argv[1:])
