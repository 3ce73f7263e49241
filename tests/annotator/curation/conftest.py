from tests.support.ingestion_fixtures import export_frames, list_frames, write_coco, write_images

__all__ = ["export_frames", "list_frames", "write_coco", "write_images"]
