"""Archives of a dict of names and their bytes, written by Python's own libraries."""
import io
import tarfile
import zipfile


class Pipe(io.BytesIO):
    """A file that cannot seek, so that a zip's sizes follow its data."""

    def seek(self, *_):
        raise OSError


def tar_of(files, mode="w", **options):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode=mode, **options) as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return out.getvalue()


def zip_of(files, method=zipfile.ZIP_DEFLATED, streamed=False, zip64=False):
    out = Pipe() if streamed else io.BytesIO()
    with zipfile.ZipFile(out, "w", method) as archive:
        for name, content in files.items():
            with archive.open(name, "w", force_zip64=zip64) as entry:
                entry.write(content)
    return out.getvalue()
