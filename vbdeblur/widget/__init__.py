"""The napari widget. Only `dock` imports napari or Qt."""
