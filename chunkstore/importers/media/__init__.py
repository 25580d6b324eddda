"""Images, audio and video: in folders, in tar shards, and with COCO annotations."""
