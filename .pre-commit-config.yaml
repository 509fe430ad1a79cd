# The hooks run the tools of the active environment, so they match `make lint`.
repos:
  - repo: local
    hooks:
      - {id: ruff-check, name: ruff check, entry: ruff check --fix, language: system, types: [python]}
      - {id: ruff-format, name: ruff format, entry: ruff format, language: system, types: [python]}
      - {id: mypy, name: mypy, entry: mypy, language: system, types: [python], pass_filenames: false}
      - {id: import-linter, name: layers, entry: lint-imports, language: system, types: [python], pass_filenames: false}
