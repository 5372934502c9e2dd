"""Google's clients, as the harness sets them up, ask no outside host."""

from unittest import mock

from google.cloud.spanner_v1 import _helpers

import harness.spanner_emulator  # noqa: F401


def test_spanner_client_does_not_look_for_a_metadata_server():
    with mock.patch.object(_helpers, "GoogleCloudResourceDetector") as detector:
        assert _helpers._get_cloud_region() == "global"
    detector.assert_not_called()
