import pyarrow as pa
import pytest

from scripts.services import KEY, SECRET
from sparklr.spark.parquet.files import Extent, access_for, s3a_access
from sparklr.spark.parquet.plan import plan
from sparklr.spark.parquet.reading import read
from tests.spark.tables import table, write

KEYS = {"access.key": KEY, "secret.key": SECRET}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"access.key": KEY},
        KEYS | {"assumed.role.arn": "arn:aws:iam::1:role/reader"},
        KEYS | {"bucket.data.aws.credentials.provider": "org.example.Vault"},
        KEYS | {"proxy.host": "proxy.example"},
        KEYS | {"encryption.algorithm": "CSE-KMS"},
        KEYS | {"impl": "org.example.Gateway"},
        {f"bucket.other.{name}": value for name, value in KEYS.items()},
    ],
)
def test_only_spark_reads_unless_its_identity_is_plain(settings):
    assert s3a_access(settings, "data", vouched=False) is None


def test_a_buckets_own_settings_win_and_keys_never_show():
    settings = KEYS | {"endpoint": "a.example", "bucket.data.endpoint": "b.example:9000", "bucket.x.proxy.host": "c"}
    access = s3a_access(settings | {"connection.ssl.enabled": "false"}, "data", vouched=False)
    assert dict(access.s3) == {
        "scheme": "http",
        "endpoint_override": "b.example:9000",
        "region": "us-east-1",
        "access_key": KEY,
        "secret_key": SECRET,
    }
    assert KEY not in repr(access) + access.redact(f"no such key: {KEY}")


def test_other_schemes_need_the_users_word(spark):
    uris = ["hdfs://names.example/a", "hdfs://names.example/b"]
    assert access_for(spark, uris) is None
    spark.conf.set("spark.sparklr.direct.schemes", "gs, hdfs")
    try:
        assert access_for(spark, uris) is not None
        assert access_for(spark, [*uris, "file:///c"]) is None
    finally:
        spark.conf.unset("spark.sparklr.direct.schemes")


def test_tasks_read_s3a_with_sparks_own_settings(spark, s3, tmp_path):
    rows = table(100)
    write(rows, tmp_path, 1)
    s3.client.upload_file(str(tmp_path / "part-00000.parquet"), s3.name, "a b/part.parquet")
    session, uris = spark.newSession(), [f"s3a://{s3.name}/a%20b/part.parquet"]
    for name, value in (KEYS | {"endpoint": s3.endpoint}).items():
        session.conf.set(f"fs.s3a.{name}", value)
    access = access_for(session, uris)
    assert s3.endpoint.endswith(dict(access.s3)["endpoint_override"])
    ((piece,),) = plan([Extent(uri, access=access) for uri in uris], lambda _: 1)
    assert pa.Table.from_batches(read(piece, rows.schema)).equals(rows)
