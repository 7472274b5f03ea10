"""The shared console. It prints user-supplied names and paths as plain text, never as markup."""

import sys

from rich import box
from rich.console import Console
from rich.table import Column, Table

# Lines are not wrapped when stdout is a file or a pipe.
console = Console(
    markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 400
)


def print_table(
    title: str, note: str, header: list[str], rows: list[list[str]], label_count: int = 1
) -> None:
    """Print a table with `label_count` left-aligned columns, and the rest right-aligned."""
    columns = [
        Column(text, justify="left" if index < label_count else "right", overflow="fold")
        for index, text in enumerate(header)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 0, 0, 1))
    for row in rows:
        table.add_row(*row)
    console.print(f"\n{title}. {note}", table)
