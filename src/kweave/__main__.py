"""`python -m kweave`, which is also how torchrun starts it."""

from kweave.cli.main import console

if __name__ == "__main__":
    console()
