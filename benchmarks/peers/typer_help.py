"""A typer script with one command. Its help is plain text, which is typer's quickest."""

import typer

app = typer.Typer(add_completion=False, rich_markup_mode=None)


@app.command()
def print_name(name: str) -> None:
    print(name)


if __name__ == "__main__":
    app()
