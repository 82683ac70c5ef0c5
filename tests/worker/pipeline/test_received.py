"""Real scanners' files through the running service."""

from pydicom.filereader import read_file_meta_info
from sqlalchemy import select

from tests.scanner_files import SCANNERS, get_scanner_file
from tests.servers import Service, associate_for_files, store_file
from worker.db.tables.studies import Analysis
from worker.pipeline.image_result import InstanceResult


def test_each_file_sent_alone_is_accepted_in_its_own_syntax_and_read(tmp_path):
    with Service(tmp_path, roles=("listener", "worker", "delivery")) as service:
        for path in map(get_scanner_file, SCANNERS):
            association = associate_for_files(service.port, [path])
            (context,) = association.accepted_contexts
            assert context.transfer_syntax == [read_file_meta_info(path).TransferSyntaxUID]
            assert store_file(association, path) == 0, path.name
            association.release()
        service.wait_until_idle()
        with service.database.read() as session:
            results = [InstanceResult.from_json(text) for text in session.scalars(select(Analysis.findings))]
    # Three of the files share one UID: the first is analysed, and the others are quarantined.
    assert [result.status for result in results] == ["not-applicable"] * (len(SCANNERS) - 2)
    assert all(result.images[0].rows for result in results)
