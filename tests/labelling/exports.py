"""The same few labelled pictures, as each kind of labelling tool exports them."""

import json

from tests.made_up_versions import picture

CLASSES = ["red_cell", "<b>WBC</b> & co", "猫</script>"]
SIZE = (280, 200)
BOXES = [[14, 20, 98, 140], [140, 40, 252, 180]]
NAMES = ["a.png", "b é.png", "c.png"]
GIVEN = [0, 1, 1, 2, 2, 0]  # each box's class
PATHS = {"coco": "export/instances.json", "yolo": "export/data.yaml", "voc": "export"}


def write_export(folder, dataset, given=GIVEN):
    root = folder / "export"
    (root / "images").mkdir(parents=True, exist_ok=True)
    for seed, name in enumerate(NAMES):
        picture(seed, SIZE).save(root / "images" / name)
    objects = [list(zip(BOXES, given[2 * number :], strict=False)) for number in range(len(NAMES))]
    for name, content in {"coco": _coco, "yolo": _yolo, "voc": _voc}[dataset](objects):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(content)


def files_in(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def _coco(objects):
    annotations = [
        {"attributes": {"category_id": 9, "note": "猫 }"}, "id": 2**60 + 2 * number + place, "image_id": number + 10}
        | {"category_id": 5 * kind + 1, "bbox": [x0, y0, x1 - x0, float(y1 - y0)], "iscrowd": 0, "by": "ann"}
        for number, own in enumerate(objects)
        for place, ((x0, y0, x1, y1), kind) in enumerate(own)
    ]
    document = {
        "info": {"annotations": []},
        "images": [{"id": n + 10, "file_name": name, "width": 280, "height": 200} for n, name in enumerate(NAMES)],
        "annotations": annotations[::-1],
        "categories": [{"id": 5 * kind + 1, "name": name} for kind, name in enumerate(CLASSES)],
    }
    yield "instances.json", json.dumps(document, indent=1, ensure_ascii=False).encode("utf-8-sig")


def _yolo(objects):
    yield "data.yaml", json.dumps({"train": "images", "names": CLASSES}).encode()
    for name, own, encoding in zip(NAMES, objects, ["utf-8", "utf-8-sig", "utf-16"], strict=True):
        lines = [
            f"{kind} {(x0 + x1) / 560:.6f} {(y0 + y1) / 400:.6f} {(x1 - x0) / 280:.6f} {(y1 - y0) / 200:.6f}"
            for (x0, y0, x1, y1), kind in own
        ]
        yield f"labels/{name[:-4]}.txt", "\r\n\r\n# é\r\n ".join(lines).encode(encoding)


def _voc(objects):
    for name, own, encoding in zip(NAMES, objects, ["utf-8", "iso-8859-1", "utf-8"], strict=True):
        text = f'<?xml version="1.0" encoding="{encoding}"?>\n<annotation><!-- <object> é --><segmented/>'
        for (x0, y0, x1, y1), kind in own:
            escaped = CLASSES[kind].replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
            text += (
                f"\n\t<object><part><name>rim</name></part><name>{escaped}</name><difficult>{int(x0 > 99)}</difficult>"
            )
            text += f"<bndbox><xmin>{x0 + 1}</xmin><ymin>{y0 + 1}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox>"
            text += "</object>"
        yield f"Annotations/{name[:-4]}.xml", f"{text}</annotation>".encode(encoding, "xmlcharrefreplace")
