"""From the words that `calling.EntryPoint` packs to a call of the entry point itself."""

from collections.abc import Iterator
from itertools import count, islice
from typing import Any

from numba import types
from numba.np.arrayobj import populate_array

from mpifed.engine.compiled.kernels.vectors import Function, emit_call, intrinsic


def make_unpacker(arguments: tuple[Any, ...]) -> Function:
    """Return `unpacker(address, words)`, which calls the function at that address with arguments of those types.

    It goes by the address, since Numba would compile a function again inside a caller that names it.
    """

    @intrinsic
    def unpack_and_call(typing: Any, address: Any, words: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            address, first_word = values
            packed = _emit_words(builder, first_word)
            unpacked = [_emit_value(context, builder, argument, packed) for argument in arguments]
            status = emit_call(context, builder, address, arguments, unpacked)
            with builder.if_then(status.is_error, likely=False):
                context.call_conv.return_status_propagate(builder, status)

        return types.void(address, words), emit

    def unpacker(address: int, words: int) -> None:
        unpack_and_call(address, words)

    return unpacker


def _emit_value(context: Any, builder: Any, kind: Any, words: Iterator[Any]) -> Any:
    """Return a value of that type, from the next words."""
    if isinstance(kind, types.BaseTuple):
        members = [_emit_value(context, builder, member, words) for member in kind]
        return context.make_tuple(builder, kind, members)
    word = next(words)
    if isinstance(kind, types.Array):
        return _emit_array(context, builder, kind, fields=word)
    if kind == types.float64:
        return builder.bitcast(word, context.get_value_type(kind))
    return context.cast(builder, word, types.int64, kind)


def _emit_array(context: Any, builder: Any, kind: Any, fields: Any) -> Any:
    """Return Numba's view of an array. NumPy's PyArrayObject begins with these four fields."""
    data, _, shape, strides = islice(_emit_words(builder, fields), 4)
    element = context.get_data_type(kind.dtype)
    array = context.make_array(kind)(context, builder)
    populate_array(
        array,
        data=builder.inttoptr(data, element.as_pointer()),
        shape=list(islice(_emit_words(builder, shape), kind.ndim)),
        strides=list(islice(_emit_words(builder, strides), kind.ndim)),
        itemsize=context.get_abi_sizeof(element),
        meminfo=None,
    )
    return array._getvalue()


def _emit_words(builder: Any, address: Any) -> Iterator[Any]:
    """Yield the words from that address on, as far as they are asked for."""
    int64 = address.type
    first = builder.inttoptr(address, int64.as_pointer())
    for index in count():
        yield builder.load(builder.gep(first, [int64(index)]))
