"""On macOS a footprint includes compressed pages, so it cannot be told from resident memory."""

from mcptop.measure.levels import Levels
from mcptop.measure.meter import Meter
from mcptop.measure.system import ProcessEntry

MB = 10**6


class Mac:
    """One process, whose figures a test sets."""

    tells_fd_limits, counts_footprints = False, True
    resident = footprint = 100 * MB

    def entry(self, pid):
        return ProcessEntry(pid, 1, "server", 1, 0.0, False, False, 0.0, self.resident)

    def unshared_memory(self, pid):
        return self.footprint

    def argv(self, pid):
        return ("server",)

    def fd_count(self, pid):
        return None

    fd_limit = open_files = fd_count


def test_compression_is_no_change_and_a_compressed_leak_is_one():
    mac = Mac()
    levels, meter = Levels(mac), Meter(system=mac)
    for resident, footprint in ((100, 100), (20, 100), (60, 100), (60, 140), (61, 140)):
        mac.resident, mac.footprint = resident * MB, footprint * MB
        assert levels.read([7]).memory == footprint * MB
        assert meter.measure([7])[7].footprint == footprint * MB
