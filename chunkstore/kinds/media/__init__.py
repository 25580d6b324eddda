"""The file formats behind the kinds image, audio and video: their headers, decoders and seek tables."""
