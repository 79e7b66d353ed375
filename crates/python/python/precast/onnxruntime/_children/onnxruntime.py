"""What `import onnxruntime` finds in a child of `multiprocessing`, which inherits only `sys.path`."""

import sys

import precast.onnxruntime

del sys.modules[__name__]
precast.onnxruntime.install()
