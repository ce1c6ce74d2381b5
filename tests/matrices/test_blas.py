from threadpoolctl import threadpool_info, threadpool_limits

from markovshift.matrices.blas import numpy_threads_only


def threads():
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    return sorted(pool["num_threads"] for pool in pools)


def test_only_one_blas_keeps_its_threads_and_all_get_them_back():
    with threadpool_limits(2):
        before = threads()
        with numpy_threads_only():
            assert threads() == [1] * (len(before) - 1) + [max(before)]
        assert threads() == before
