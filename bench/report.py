"""Shows the results as a Markdown table and as a bar chart."""

from html import escape

from targets import Line

COLUMNS = ["Workload", "Peer", "Seconds", "Peer's", "Speed (target)", "Floor (share)"]
COLUMNS += ["Peak GiB", "Peer's", "Memory (target)", "Verdict"]

# A page's theme does not reach into an image, so each colour suits both white and near black.
INK, MET, MISSED = "#747c86", "#2f81f7", "#d1700a"
WIDTH, LABELS, BARS, TOP, PITCH, THICKNESS = 760, 285, 300, 36, 26, 14


def cells(line: Line) -> list[str]:
    target = line.target
    speed = f"{line.speed:.2f}×" + (f" ({target.speed:g}×)" if target.speed else "")
    floor = ""
    if line.floor_seconds:
        floor = f"{line.floor_seconds:.2f} ({line.share:.0%}"
        floor += f", target {target.share:.0%})" if target.share else ")"
    memory = ["", "", ""]
    if target.memory:
        memory = [f"{line.peak_gib:.2f}", f"{line.peer_peak_gib:.2f}"]
        memory += [f"{line.memory:.0%} ({target.memory:.0%})"]
    times = [f"{line.seconds:.2f}", f"{line.peer_seconds:.2f}"]
    if not line.peer:
        speed = times[1] = ""
    verdict = f"MISSED: {', '.join(line.misses)}" if line.misses else "met"
    return [target.title, line.peer, *times, speed, floor, *memory, verdict]


def table(lines: list[Line]) -> str:
    """Padded, so that it also reads well on a terminal."""
    rows = [COLUMNS, *map(cells, lines)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, row, widths))} |\n" for row in rows)


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def chart(lines: list[Line], one_run: bool) -> str:
    """The speed ratios of the steps. Those of the launch would dwarf them, and are left out."""
    lines = [line for line in lines if line.peer and line.target.row != "launch"] or lines
    scale = BARS / max(max(line.speed, line.target.speed or 1) for line in lines)
    title = "Quartet's speed as a multiple of the peer's; ticks mark the targets"
    title += "" if one_run else " (not from one run)"
    parts = [f"<title>{escape(title)}</title>", text(WIDTH / 2, 18, title, "middle")]
    for index, line in enumerate(lines):
        y = TOP + index * PITCH
        baseline, goal = y + THICKNESS - 2, line.target.speed or 0
        colour = MISSED if "speed" in line.misses else MET
        figures = f"{line.speed:.1f}×  ({line.seconds:.1f} s vs {line.peer_seconds:.1f} s)"
        parts += [
            text(LABELS - 8, baseline, f"{line.target.title}, against {line.peer}", "end"),
            box(LABELS, y, scale * line.speed, THICKNESS, colour),
            text(LABELS + scale * max(line.speed, goal) + 8, baseline, figures),
        ]
        if goal:
            parts.append(box(LABELS + scale * goal - 1, y - 4, 2, THICKNESS + 8, INK))
    height = TOP + len(lines) * PITCH
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" role="img"'
        f' viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12" fill="{INK}">'
    )
    return "\n".join([opening, *parts, "</svg>\n"])
