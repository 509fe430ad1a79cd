"""The entry point of `python -m livingness`."""

from livingness.cli import main

if __name__ == "__main__":
    main()
