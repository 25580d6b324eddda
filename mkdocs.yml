site_name: chunkstore
site_description: Keep training data as plain Zarr v3, and feed it to a model near memory speed.
# Pages link to each other's .html files, so the site can be read from a folder as well as from a server.
use_directory_urls: false

theme:
  name: material
  font: false # web fonts would come from another host
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., integrations]
          options:
            allow_inspection: false # read the source, and import no framework
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: true
            members_order: alphabetical
            merge_init_into_class: true
            separate_signature: true
            line_length: 80
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_symbol_type_heading: true

nav:
  - Start:
      - Overview: index.md
      - Tutorial: tutorial.md
      - Coming from other libraries: coming-from.md
  - Store data:
      - Datasets: datasets.md
      - Converting files: convert.md
      - Tables in and out: tables.md
      - Nulls and nested values: nulls.md
      - Rows that vary in shape: varying.md
      - Cloud and other storage: storage.md
      - Versions: history.md
      - Building on a cluster: cluster.md
  - Prepare it:
      - Views: views.md
      - Sequences and patches: sequences.md
      - Packing: packing.md
  - Media and science:
      - Images: images.md
      - Audio and video: audio-video.md
      - Importing media: media-import.md
      - xarray and AnnData: science.md
      - Scans and volumes: volumes.md
  - Train:
      - Loading: loading.md
      - PyTorch: pytorch.md
      - TensorFlow and Keras: tensorflow.md
      - JAX: jax.md
      - Distributed training: distributed.md
      - Avro and TFRecord directly: records.md
  - Reference:
      - Functions: reference-functions.md
      - Dataset and View: reference-dataset.md
      - Other classes: reference-classes.md
      - Storage classes: reference-storage.md
      - Packing and records: reference-packing.md
      - Frameworks: reference-frameworks.md
      - Extension points: reference-extending.md
      - The command: command.md
      - Crashes and concurrent writers: durability.md
      - Benchmarks: benchmarks.md
  - Internals:
      - Architecture: architecture.md
      - Extending: extending.md
      - The format: format.md
      - The shuffle order: order.md
      - 100 TB on 1,024 GPUs: scale.md
