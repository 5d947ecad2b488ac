#!/usr/bin/env python3
"""A program for --reward_command that looks up lockers. It gives no reward, and reads no label."""

import json
import random
import re
import sys

CODES = {locker: random.Random(locker).randrange(10, 100) for locker in range(100, 500)}

if __name__ == "__main__":
    for line in sys.stdin:
        turn = json.loads(line)
        call = re.fullmatch(r" locker (\d{3})\n", turn["answer"])
        if call and int(call[1]) in CODES:
            reply: dict[str, object] = {"observation": f"Result: {CODES[int(call[1])]}\nA:"}
        else:
            reply = {"score": 0}
        print(json.dumps(reply), flush=True)
