"""`python -m dubito`, which is also how `torchrun` and `accelerate launch` start it."""

from dubito.cli.app import main

if __name__ == "__main__":
    main()
