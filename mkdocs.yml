site_name: byref
site_description: LLM tool calling in which results travel by reference
site_dir: build/site

theme:
  name: material
  font: false  # The theme would fetch its fonts from another host.
  features: [content.code.copy, navigation.footer, navigation.tabs, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: black}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: black}

extra_css: [site.css]

# The hook adds the README, the changelog and the generated pages, and lists all of docs/reference/.
hooks: [docs/.site/pages.py]

nav:
  - Start:
      - Overview: index.md
      - tutorial.md
      - coming-from.md
  - Guides:
      - Call tools:
          - tools.md
          - chat.md
          - references.md
          - compute.md
          - sub-agents.md
          - mcp.md
          - ray.md
      - Add byref to an agent:
          - adapters.md
          - workspace.md
      - Choose a model:
          - models.md
          - providers.md
          - clouds.md
          - local-model.md
          - files.md
          - provider-tools.md
      - Ship and test:
          - service.md
          - testing.md
      - Work in a terminal:
          - cli.md
          - chat-files.md
          - tool-files.md
      - See what happened:
          - recording.md
          - observatory.md
          - viewer.md
          - opentelemetry.md
          - deployment.md
  - Reference: []
  - About:
      - performance.md
      - evaluation.md
      - architecture.md
      - changelog.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # The same anchors as where the repository is read, so that one link serves both.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search:
      separator: '[\s\-.,:()=]+'
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}  # for **options
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true
            signature_crossrefs: true
