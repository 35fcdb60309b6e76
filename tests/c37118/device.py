"""A mock PMU or concentrator on loopback. It shares no code with the parser."""

import cmath
import socket
import struct
import threading
from contextlib import suppress
from dataclasses import dataclass, field

DATA, CFG2, COMMAND, CFG3 = 0, 3, 4, 5
STOP, START, SEND_CFG2, SEND_CFG3 = 1, 2, 5, 6
EPOCH = 1_735_689_600
VOLTS = 130_000.0
VOLTS_A_BIT = 5.0


def checksum(content):
    crc = 0xFFFF
    for byte in content:
        mixed = crc >> 8 ^ byte
        mixed ^= mixed >> 4
        crc = (crc << 8 ^ mixed << 12 ^ mixed << 5 ^ mixed) & 0xFFFF
    return crc


def frame(kind, idcode, body, second=EPOCH, fraction=0, quality=0):
    head = struct.pack(">BBHHI", 0xAA, kind << 4 | (2 if kind == CFG3 else 1), len(body) + 16, idcode, second)
    content = head + bytes([quality]) + fraction.to_bytes(3) + body
    return content + checksum(content).to_bytes(2)


@dataclass
class Station:
    """Phasors whose names start with I are currents, and one named V1 is the positive sequence."""

    name: str
    idcode: int = 1
    phasors: tuple = ("V1",)
    format: int = 0b1111
    analogs: int = 0
    digitals: int = 0
    rotation: float = 0.0
    hertz: int = 60
    float_scale: float = 1.0

    def describe(self, kind):
        def text(name):
            return bytes([len(name.encode())]) + name.encode() if kind == CFG3 else name.encode()[:16].ljust(16)

        block = text(self.name) + self.idcode.to_bytes(2) + bytes(16 * (kind == CFG3))
        block += struct.pack(">4H", self.format, len(self.phasors), self.analogs, self.digitals)
        block += b"".join(map(text, [*self.phasors, *["MW"] * self.analogs, *["BREAKER"] * (16 * self.digitals)]))
        for name in self.phasors:
            current = name.startswith("I")
            if kind == CFG3:
                scale = self.float_scale if self.format & 2 else VOLTS_A_BIT
                block += struct.pack(">HBBff", 0, 8 * current + (1 if name == "V1" else 4), 0, scale, self.rotation)
            else:
                block += bytes([current]) + round(VOLTS_A_BIT * 1e5).to_bytes(3)
        block += (struct.pack(">ff", 0.5, 10) if kind == CFG3 else b"\1\0\0\1") * self.analogs
        block += b"\0\0\xff\xff" * self.digitals
        if kind == CFG3:
            block += struct.pack(">3fc2i", 42.0, -71.0, 30.0, b"P", 33_000, 17_000)
        return block + struct.pack(">HH", self.hertz == 50, 7)

    def measure(self, phasors, status=0, deviation=0.025, rocof=-0.12, analog=-300, digital=0xA55A):
        """A phasor of None is marked as absent."""
        block = status.to_bytes(2)
        for phasor in phasors:
            polar, floating = self.format & 1, self.format & 2
            if phasor is None:
                block += b"\x7f\xff\xff\xff" * 2 if floating else b"\x80\0" * 2
            elif floating:
                block += struct.pack(">ff", *(cmath.polar(phasor) if polar else (phasor.real, phasor.imag)))
            elif polar:
                block += struct.pack(">Hh", round(abs(phasor) / VOLTS_A_BIT), round(cmath.phase(phasor) * 1e4))
            else:
                block += struct.pack(">hh", round(phasor.real / VOLTS_A_BIT), round(phasor.imag / VOLTS_A_BIT))
        if self.format & 8:
            block += struct.pack(">ff", self.hertz + deviation, rocof)
        else:
            block += struct.pack(">hh", round(deviation * 1000), round(rocof * 100))
        block += struct.pack(">f" if self.format & 4 else ">h", analog) * self.analogs
        return block + digital.to_bytes(2) * self.digitals


@dataclass
class Stream:
    stations: list = field(default_factory=lambda: [Station("NORTH")])
    idcode: int = 7
    rate: int = 30
    time_base: int = 1_000_000

    def configuration(self, kind=CFG2, fragment=60_000):
        body = struct.pack(">IH", self.time_base, len(self.stations))
        body += b"".join(station.describe(kind) for station in self.stations) + struct.pack(">h", self.rate)
        if kind != CFG3:
            return frame(kind, self.idcode, body)
        parts = [body[start : start + fragment] for start in range(0, len(body), fragment)]
        indices = [*range(1, len(parts)), 0xFFFF] if len(parts) > 1 else [0]
        return b"".join(frame(kind, self.idcode, n.to_bytes(2) + part) for n, part in zip(indices, parts, strict=True))

    def wrap(self, count, body, quality=0):
        """The frame that is due `count` frames after the epoch."""
        second, place = divmod(count, self.rate)
        return frame(DATA, self.idcode, body, EPOCH + second, place * self.time_base // self.rate, quality)

    def data(self, count, angles=None, status=0, quality=0, volts=VOLTS):
        """A station's phasors lie 0.1 rad apart, from its angle on."""
        blocks = [
            station.measure([cmath.rect(volts, angle + n / 10) for n in range(len(station.phasors))], status)
            for station, angle in zip(
                self.stations, [0.5] * len(self.stations) if angles is None else angles, strict=True
            )
        ]
        return self.wrap(count, b"".join(blocks), quality)


class Device:
    """Answers commands, and sends the next of `bursts` at each START. A None in a burst hangs up."""

    def __init__(self, stream, bursts, scheme="tcp", kinds=(CFG2, CFG3), data_port=None, port=0, ignore=0):
        self.stream, self.bursts, self.kinds, self.data_port, self.ignore = (
            stream,
            list(bursts),
            kinds,
            data_port,
            ignore,
        )
        self.commands, self.connections = [], 0
        self._done = threading.Event()
        self._socket = socket.create_server(("127.0.0.1", port)) if scheme == "tcp" else udp_socket(port)
        self._socket.settimeout(0.02)
        self.address = f"{scheme}://127.0.0.1:{self._socket.getsockname()[1]}/{stream.idcode}"
        self._thread = threading.Thread(target=self._serve_tcp if scheme == "tcp" else self._serve_udp)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()
        self._socket.close()

    def _until_done(self, receive):
        while True:
            try:
                yield receive()
            except TimeoutError:
                if self._done.is_set():
                    return

    def _serve_udp(self):
        for command, peer in self._until_done(lambda: self._socket.recvfrom(100)):
            for reply in self._answer(command):
                self._socket.sendto(reply, peer)

    def _serve_tcp(self):
        for connection, _ in self._until_done(self._socket.accept):
            self.connections += 1
            with connection, udp_socket() as side, suppress(ConnectionError):
                connection.settimeout(0.02)
                self._talk(connection, side)

    def _talk(self, connection, side):
        for command in self._until_done(lambda: connection.recv(18)):
            for reply in self._answer(command) if command else [None]:
                if reply is None:
                    return
                if self.data_port and reply[1] >> 4 == DATA:
                    side.sendto(reply, ("127.0.0.1", self.data_port))
                else:
                    connection.settimeout(None)
                    connection.sendall(reply)
                    connection.settimeout(0.02)

    def _answer(self, command):
        sync, size, idcode, _, _, code, crc = struct.unpack(">HHHIIHH", command)
        self.ignore -= 1
        if (sync >> 4, size, idcode, crc) != (
            0xAA4,
            18,
            self.stream.idcode,
            checksum(command[:-2]),
        ) or self.ignore >= 0:
            return []
        self.commands.append(code)
        if (kind := {SEND_CFG2: CFG2, SEND_CFG3: CFG3}.get(code)) in self.kinds:
            return [self.stream.configuration(kind)]
        return self.bursts.pop(0) if code == START and self.bursts else []


def udp_socket(port=0):
    opened = socket.socket(type=socket.SOCK_DGRAM)
    opened.bind(("127.0.0.1", port))
    return opened
