"""feedline: TensorFlow's input stack without TensorFlow. Import a component, such as `feedline.pipeline`."""

# A wheel has this file as feedline/__init__.py. Without it, a clone named `feedline` in the working
# folder would be imported instead of the installed package, and a clone has no compiled extensions.
import pkgutil

# Other folders named `feedline` still join the package, after the installed one.
__path__ = pkgutil.extend_path(globals()["__path__"], __name__)
