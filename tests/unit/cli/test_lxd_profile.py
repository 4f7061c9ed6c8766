"""A charm's LXD profile is not applied, and whoever deploys the charm is told."""

import zipfile

from charmwire.charm import archive


def test_a_folder_and_an_archive_warn_alike(tmp_path):
    files = {"metadata.yaml": "{name: app, summary: s, description: d}", "lxd-profile.yaml": "config: {}"}
    with zipfile.ZipFile(tmp_path / "app.charm", "w") as packed:
        for name, text in files.items():
            (tmp_path / name).write_text(text)
            packed.writestr(name, text)
    for path in (tmp_path, tmp_path / "app.charm"):
        warnings = []
        archive.declared_in(path, warnings)
        assert len(warnings) == 1
        assert "lxd-profile.yaml is not applied" in warnings[0]
