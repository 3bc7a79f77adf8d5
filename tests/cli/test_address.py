from turnlog.cli.server_address import published, running_at
from turnlog.core.config.data_folder import DataFolder, lock_folder


async def test_an_address_counts_only_while_its_publisher_holds_the_folder(tmp_path):
    folder = DataFolder(tmp_path)
    assert running_at(folder) is None
    folder.address.write_text("http://127.0.0.1:1\n")
    async with lock_folder(folder):
        assert running_at(folder) is None
        with published(folder, "http://127.0.0.1:2"):
            assert running_at(folder) == "http://127.0.0.1:2"
        assert running_at(folder) is None
