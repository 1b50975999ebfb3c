"""Folders on disk, in archives and in object stores, and the files that mv3d writes into them."""
