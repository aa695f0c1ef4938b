"""Small files in the formats that no library here writes, laid out as their makers' own are."""

import struct
from pathlib import Path

import numpy as np
import tifffile

LIF_AXES = {"X": (1, 1e-7), "Y": (2, 1e-7), "Z": (3, 3e-7), "T": (4, 2.5)}  # the code, and the step


def dng(name, light, black=512, white=4095, neutral=(0.5, 1, 0.8), orientation=1, xmp=None):
    """A sensor whose colours are sRGB's records `light`, an RGB image from 0 to 1."""
    sites = np.tile([[0, 1], [1, 2]], (light.shape[0] // 2, light.shape[1] // 2))
    mosaic = np.take_along_axis(light * neutral, sites[..., None], 2)[..., 0]
    from_xyz = [3.2406, -1.5372, -0.4986, -0.9689, 1.8758, 0.0415, 0.0557, -0.204, 1.057]

    def ratios(values):
        return [part for value in values for part in (round(value * 10000), 10000)]

    tags = [(271, 2, 0, "Maker"), (272, 2, 0, "Model 1"), (274, 3, 1, orientation), (33421, 3, 2, (2, 2))]
    tags += [(33422, 1, 4, (0, 1, 1, 2)), (50706, 1, 4, (1, 4, 0, 0)), (50714, 3, 1, black), (50717, 3, 1, white)]
    tags += [(50721, 10, 9, ratios(from_xyz)), (50728, 5, 3, ratios(neutral)), (50778, 3, 1, 21)]
    tags = [tag for tag in tags if tag[3]] + [(700, 1, len(xmp), xmp)] if xmp else tags
    stored = (black + (white - black) * mosaic).round().clip(0, white).astype(np.uint16)
    tifffile.imwrite(name, stored, photometric="cfa", extratags=[(*tag, True) for tag in tags], metadata=None)


def czi(name, planes, xml=""):
    """`planes` pairs each place, such as {"S": 0, "T": 2, "X": 100}, with grey 16-bit or BGR 8-bit pixels."""

    def segment(title, body):
        body += bytes(-len(body) % 32)
        return struct.pack("<16sqq", title, len(body), len(body)) + body

    data, entries = bytes(32 + 512), []
    for place, pixels in planes:
        spans = {axis: (at, 1) for axis, at in place.items()}
        spans = {"X": (place.get("X", 0), pixels.shape[1]), "Y": (place.get("Y", 0), len(pixels))} | {
            axis: span for axis, span in spans.items() if axis not in "XY"
        }
        entry = struct.pack("<2siqii6xi", b"DV", 3 if pixels.ndim == 3 else 1, len(data), 0, 0, len(spans))
        entry += b"".join(struct.pack("<4siifi", axis.encode(), at, n, 0, n) for axis, (at, n) in spans.items())
        head = struct.pack("<iiq", 0, 0, pixels.nbytes) + entry
        data += segment(b"ZISRAWSUBBLOCK", head.ljust(256, b"\0") + pixels.tobytes())
        entries.append(entry)
    xml = f"<ImageDocument><Metadata>{xml}</Metadata></ImageDocument>".encode()
    metadata = segment(b"ZISRAWMETADATA", struct.pack("<i252x", len(xml)) + xml)
    directory = segment(b"ZISRAWDIRECTORY", struct.pack("<i124x", len(entries)) + b"".join(entries))
    header = struct.pack("<ii44xqq", 1, 0, len(data) + len(metadata), len(data)).ljust(512, b"\0")
    Path(name).write_bytes(segment(b"ZISRAWFILE", header) + data[32 + 512 :] + metadata + directory)


def lif(name, scan="ZYX", **series):
    """Each series is bytes from a confocal microscope with two detectors, along `scan` with the channels second."""
    settings = (
        '<ATLConfocalSettingDefinition NumericalAperture="1.3" RefractionIndex="1.46" PinholeAiry="0.9"><Spectro>'
        '<MultiBand Channel="1" LeftWorld="500" RightWorld="540" DyeName="Leica/GFP"/>'
        '<MultiBand Channel="2" LeftWorld="580" RightWorld="640" DyeName=""/></Spectro><AotfList><Aotf>'
        '<LaserLineSetting LaserLine="488" IntensityDev="2"/><LaserLineSetting LaserLine="561" IntensityDev="5"/>'
        '</Aotf></AotfList><DetectorList><Detector Channel="1" IsActive="1"/><Detector Channel="2" IsActive="1"/>'
        "</DetectorList></ATLConfocalSettingDefinition>"
    )
    elements, blocks = "", b""
    for title, pixels in series.items():
        channels = "".join(
            f'<ChannelDescription DataType="0" ChannelTag="0" Resolution="8" Min="0" Max="255" LUTName="Green" '
            f'IsLUTInverted="0" NameOfMeasuredQuantity="" Unit="" BytesInc="{index * pixels.strides[1]}" BitInc="0"/>'
            for index in range(pixels.shape[1])
        )
        dimensions = "".join(
            f'<DimensionDescription DimID="{code}" NumberOfElements="{pixels.shape[axis]}" Origin="0" Unit="m" '
            f'Length="{(pixels.shape[axis] - 1) * step}" BitInc="0" BytesInc="{pixels.strides[axis]}"/>'
            for axis, (code, step) in zip((3, 2, 0), map(LIF_AXES.get, scan[::-1]), strict=True)
        )
        elements += (
            f'<Element Name="{title}"><Data><Image><ImageDescription><Channels>{channels}</Channels><Dimensions>'
            f'{dimensions}</Dimensions></ImageDescription><Attachment Name="HardwareSetting">{settings}</Attachment>'
            f'</Image></Data><Memory Size="{pixels.size}" MemoryBlockID="{title}"/><Children/></Element>'
        )
        head = struct.pack("<BQBI", 42, pixels.size, 42, len(title)) + title.encode("utf-16-le")
        blocks += struct.pack("<II", 112, len(head)) + head + pixels.tobytes()
    xml = f'<LMSDataContainerHeader Version="2"><Element Name="all"><Children>{elements}</Children></Element>'
    xml = (xml + "</LMSDataContainerHeader>").encode("utf-16-le")
    Path(name).write_bytes(struct.pack("<IIBI", 112, len(xml) + 5, 42, len(xml) // 2) + xml + blocks)


def nd2(name, pixels, finished=True):
    """`pixels` are 16-bit, along positions, Z, Y, X and channels."""
    positions, depth, height, width, channels = pixels.shape
    sizes = {"uiWidth": width, "uiHeight": height, "uiComp": channels, "uiWidthBytes": 2 * width * channels}
    sizes |= {"uiBpcInMemory": 16, "uiBpcSignificant": 12, "uiSequenceCount": positions * depth}
    planes = {
        f"a{index}": {"sDescription": f"dye {index}", "pFluorescentProbe": {"m_sName": ""}} for index in range(channels)
    }
    optics = {"bCalibrated": 1, "dCalibration": 0.2, "dObjectiveNA": 1.2, "dRefractIndex1": 1.33}
    stack = {"uiCount": depth, "dZStep": 0.5, "dZLow": 0.0, "dZHigh": 0.5 * (depth - 1), "dZHome": 0.0, "iType": 2}
    points = {f"i{index:010}": {"dPosName": f"well {index}"} for index in range(positions)}
    loops = {"eType": 2, "uLoopPars": {"Points": points}, "ppNextLevelEx": {"i": {"eType": 4, "uLoopPars": stack}}}
    chunks = {
        "ImageAttributesLV!": _variant(sizes),
        "ImageMetadataSeqLV|0!": _variant(optics | {"sPicturePlanes": {"uiCount": channels, "sPlaneNew": planes}}),
        "ImageMetadataLV!": _variant(loops),
    }
    frames = pixels.reshape(-1, *pixels.shape[2:]).astype("<u2")[: None if finished else -1]
    chunks["CustomData|AcqTimesCache!"] = np.arange(len(frames), dtype="<f8").tobytes()
    chunks |= {f"ImageDataSeq|{number}!": bytes(8) + frame.tobytes() for number, frame in enumerate(frames)}

    def chunk(title, data, room=4072):
        return struct.pack("<IIQ", 0x0ABECEDA, room, len(data)) + title.encode().ljust(room, b"\0") + data

    data, index = chunk("ND2 FILE SIGNATURE CHUNK NAME01!", b"Ver3.0".ljust(64, b"\0"), 32), b""
    for title, content in chunks.items():
        index += title.encode() + struct.pack("<QQ", len(data), len(content))
        data += chunk(title, content)
    index += b"ND2 CHUNK MAP SIGNATURE 0000001!" + struct.pack("<Q", len(data))
    Path(name).write_bytes(data + chunk("ND2 FILEMAP SIGNATURE NAME 0001!", index, 32))


def _variant(values, name="SLx"):
    """Nikon's encoding of nested values."""
    kind = {int: 2, float: 6, str: 8, dict: 11}[type(values)]
    if name == "SLx":
        known = "ImageAttributes" if "uiWidth" in values else "Experiment" if "eType" in values else "PictureMetadata"
        name += known
    head = bytes((kind, len(name) + 1)) + f"{name}\0".encode("utf-16-le")
    if kind != 11:
        return head + (
            f"{values}\0".encode("utf-16-le") if kind == 8 else struct.pack("<d" if kind == 6 else "<i", values)
        )
    body = b"".join(_variant(value, key) for key, value in values.items())
    return head + struct.pack("<IQ", len(values), len(head) + 12 + len(body)) + body + bytes(8 * len(values))
