"""The tables of slots, their ads and their revisions."""

from sqlalchemy import BigInteger, Double, Index, Integer, Text

from service.storage.sql.schema.base import define_table

# A slot that is deleted and recreated gets a new row, and a new id.
slots = define_table(
    "slots",
    "id",
    "deleted_at",
    id=Integer,
    name=Text,
    revision=BigInteger,
    created_at=BigInteger,
    deleted_at=BigInteger,
    policy=Text,
    ad_count=Integer,
)
Index("slots_by_name", slots.c.name)
Index("slots_by_revision", slots.c.revision)

ads = define_table(
    "ads",
    "slot_id ad",
    "ad_group seen_at removed_at",
    slot_id=Integer,
    ad=Integer,
    name=Text,
    value=Double,
    status=Text,
    revision=BigInteger,
    ad_group=Text,
    seen_at=BigInteger,  # NULL unless a request added the ad
    removed_at=BigInteger,
    retention=Text,
)
Index("ads_by_name", ads.c.slot_id, ads.c.name, ads.c.retention)
Index("ads_by_retention", ads.c.retention, ads.c.slot_id, ads.c.revision)

classes = define_table("classes", "slot_id cls", slot_id=Integer, cls=Integer, name=Text)

# These two tables get one row per change. The row in effect for a decision is the latest whose
# revision is at most the decision's.
slot_revisions = define_table(
    "slot_revisions", "slot_id revision", slot_id=Integer, revision=BigInteger, settings=Text
)
ad_revisions = define_table(
    "ad_revisions",
    "slot_id ad revision",
    "ad_group",
    slot_id=Integer,
    ad=Integer,
    revision=BigInteger,
    value=Double,
    status=Text,
    ad_group=Text,
)
