site_name: mpifed
theme: { name: readthedocs, highlightjs: false }
hooks: [docs/hooks.py]
exclude_docs: |
  /hooks.py
  /generate.py
  __pycache__/
validation: { anchors: warn, omitted_files: warn, unrecognized_links: warn }
markdown_extensions: [tables, fenced_code]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options: { show_root_heading: true, show_source: false, heading_level: 3, members_order: source }
nav:
  - index.md
  - Learning: [tutorial.md, from_others.md]
  - Using: [commands.md, python.md, experiment.md, data.md, models.md, language.md, extending.md, clusters.md, files.md]
  - Methods: [methods.md, clock.md, asynchrony.md, capacity.md, topologies.md, privacy.md, uploads.md]
  - Evidence: [benchmark.md, performance.md, studies.md]
  - Studies in detail:
      [studies_fednova.md, studies_niid_bench.md, studies_pfedme.md, studies_slow_clients.md, studies_uploads.md]
  - architecture.md
  - changelog.md
