# The hooks use the tools in .venv, so they have the same versions as `make lint`.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types_or: [python, jupyter]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, jupyter]
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: ^somrl/.*\.py$
        pass_filenames: false
      - id: import-linter
        name: import-linter
        entry: .venv/bin/lint-imports
        language: system
        files: ^somrl/.*\.py$
        pass_filenames: false
