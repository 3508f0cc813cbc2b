import sys

import msgspec

from corral_k8s.objects import Pod


def test_a_pod_does_not_keep_the_page_that_it_came_in():
    page = b'[{"spec": {"containers": [{"env": [{"name": "A"}]}]}}]'
    before = sys.getrefcount(page)
    (pod,) = msgspec.json.decode(page, type=list[Pod])
    assert sys.getrefcount(page) == before
    assert bytes(pod.spec.containers[0].env) == b'[{"name": "A"}]'
