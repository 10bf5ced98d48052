"""Works out something that depends on a picture's size once, and binds it to other sizes later.

The work is run on a height and a width that record what is done with them: each sum or product, and the outcome of each
comparison. Another size for which all those comparisons come out alike would take the same path through the same code,
so its result is the recorded one with the numbers computed anew. Any other use of a size, such as making an array or a
text of it, stops the recording, and that work is then done for each size.
"""

import dataclasses
import functools
import math
import numbers
import operator
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn, TypeVar, cast

_Result = TypeVar("_Result")
_Operation = Callable[[Any, Any], Any]

# Recording takes several times as long as the work itself, so it is tried only so often for one kind.
_MOST_RECORDINGS, _MOST_FAILURES = 12, 2
_MOST_KEPT = 256


class _Unrecordable(BaseException):
    """Signals that a size was used in a way that cannot be replayed.

    It is no `Exception`, so that no `except Exception` in the recorded work hides it.
    """


class _Number:
    """Stands for a number that follows from the size. It is no `int`, so C code cannot take its value unnoticed."""

    __array_ufunc__ = None

    def __init__(self, recording: "_Recording", slot: int) -> None:
        self.recording, self.slot = recording, slot
        recording.numbers.append(weakref.ref(self))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Has `isinstance` answer as for the plain number."""
        return type(self.recording.values[self.slot])

    def __bool__(self) -> bool:
        return self.recording.relied_on(operator.ne, self, 0)

    def __neg__(self) -> Any:
        return self.recording.computed(operator.mul, self, -1)

    def __abs__(self) -> Any:
        return self.recording.computed(operator.call, abs, self)

    def __floor__(self) -> Any:
        return self.recording.computed(operator.call, math.floor, self)

    def __ceil__(self) -> Any:
        return self.recording.computed(operator.call, math.ceil, self)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        computed = self.recording.computed
        return computed(operator.floordiv, self, other), computed(operator.mod, self, other)

    def _refuse(self, *arguments: object, **options: object) -> NoReturn:
        raise _Unrecordable

    __index__ = __float__ = __hash__ = __repr__ = __format__ = __array__ = __getattr__ = _refuse
    __round__ = __trunc__ = __rdivmod__ = __reduce_ex__ = _refuse


def _is_recorded(value: object) -> bool:
    return type(value) is _Number


def fixed(number: int) -> int:
    """Gives a number that follows from the size as a plain one, which serves any use, such as making an array.

    The recording then holds only for sizes that give the same number, so this is for one that most sizes share.
    """
    if type(own := cast(object, number)) is not _Number:
        return number
    value: int = own.recording.values[own.slot]
    own.recording.relied_on(operator.eq, own, value)
    return value


def _is_number(value: object) -> bool:
    return _is_recorded(value) or isinstance(value, numbers.Real)


def _arithmetic(operation: _Operation, *, is_reflected: bool) -> _Operation:
    def method(own: _Number, other: object) -> _Number:
        if not _is_number(other):
            raise _Unrecordable
        return own.recording.computed(operation, *((other, own) if is_reflected else (own, other)))

    return method


def _comparison(operation: _Operation) -> _Operation:
    def method(own: _Number, other: object) -> Any:
        if other is None:
            return NotImplemented
        if not _is_number(other):
            raise _Unrecordable
        return own.recording.relied_on(operation, own, other)

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and", "or", "xor"):
    setattr(_Number, f"__{_name}__", _arithmetic(getattr(operator, f"__{_name}__"), is_reflected=False))
    setattr(_Number, f"__r{_name}__", _arithmetic(getattr(operator, f"__{_name}__"), is_reflected=True))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(_Number, f"__{_name}__", _comparison(getattr(operator, _name)))


class _Recording:
    """Holds the operations that lead from a height and a width, in the first two slots of `values`, to a result."""

    def __init__(self, height: int, width: int) -> None:
        self.values: list[Any] = [height, width]
        self.numbers: list[weakref.ref[_Number]] = []
        # Each has an operation, the slots of its operands and of its result, and any outcome that was relied on.
        self._operations: list[tuple[_Operation, int, int, int, bool | None]] = []
        self._slots: dict[tuple[Any, ...], int] = {}
        # Each has a slot, what makes its object from members, those members, and the slots of the ones that change.
        self._objects: list[tuple[int, Callable[[list[Any]], Any], list[Any], list[tuple[int, int]]]] = []
        self._result = 0

    @classmethod
    def of(cls, work: Callable[[Any, Any], object], height: int, width: int) -> "_Recording | None":
        """Runs the work and gives its recording, or None if the work fails or could not be replayed."""
        recording = cls(height, width)
        try:
            # With a size beside it, even a result that has none gets a slot.
            result = (work(_Number(recording, 0), _Number(recording, 1)), _Number(recording, 0))
        except (_Unrecordable, Exception):
            return None
        recording._result = recording._slot_for_object(result, {}) or 0
        del result
        # A number that is still alive hides in something that cannot be made anew, such as a closure.
        return None if any(each() is not None for each in recording.numbers) else recording

    def _new_slot(self, value: object = None) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def _slot_of(self, operand: Any) -> int:
        if type(operand) is _Number:
            return operand.slot
        if (key := (type(operand), repr(operand))) not in self._slots:
            self._slots[key] = self._new_slot(operand)
        return self._slots[key]

    def _record(self, operation: _Operation, left: object, right: object, *, is_relied_on: bool) -> int:
        """Records an operation, unless it is known already, and gives the slot of its value."""
        key = operation, self._slot_of(left), self._slot_of(right)
        if key not in self._slots:
            value = operation(self.values[key[1]], self.values[key[2]])
            self._slots[key] = self._new_slot(value)
            self._operations.append((*key, self._slots[key], bool(value) if is_relied_on else None))
        return self._slots[key]

    def computed(self, operation: _Operation, left: object, right: object) -> _Number:
        """Records arithmetic, and gives the number that it makes."""
        return _Number(self, self._record(operation, left, right, is_relied_on=False))

    def relied_on(self, comparison: _Operation, left: object, right: object) -> bool:
        """Records a comparison and gives its outcome, which has to be the same in any replay."""
        return bool(self.values[self._record(comparison, left, right, is_relied_on=True)])

    def _slot_for_object(self, value: Any, seen: dict[int, int | None]) -> int | None:
        """Records how a value is put together, and gives its slot, or None if it is the same at every size."""
        if type(value) is _Number:
            return value.slot
        if id(value) not in seen:
            seen[id(value)] = None
            make, members = _taken_apart(value)
            slots = [self._slot_for_object(member, seen) for member in members]
            if changing := [(place, slot) for place, slot in enumerate(slots) if slot is not None]:
                seen[id(value)] = own = self._new_slot()
                steady = [member if slot is None else None for member, slot in zip(members, slots, strict=True)]
                self._objects.append((own, make, steady, changing))
        return seen[id(value)]

    def replayed(self, height: int, width: int) -> Any:
        """Gives the result for another size, or None if the work would have taken another path."""
        values: list[Any] = [height, width, *self.values[2:]]
        try:
            for operation, left, right, slot, outcome in self._operations:
                values[slot] = value = operation(values[left], values[right])
                if outcome is not None and value != outcome:
                    return None
        except ArithmeticError:
            return None
        for slot, make, steady, changing in self._objects:
            members = steady.copy()
            for place, inner in changing:
                members[place] = values[inner]
            values[slot] = make(members)
        return values[self._result][0]


def _taken_apart(value: Any) -> tuple[Callable[[list[Any]], Any], list[Any]]:
    """Gives a function that makes a tuple, list or dataclass like `value` from its members, and those members.

    A value of any other type has no members.
    """
    kind = type(value)
    if isinstance(value, tuple):
        return functools.partial(tuple.__new__, kind), list(value)
    if not dataclasses.is_dataclass(kind):
        return list, value if kind is list else []
    names = list(vars(value))

    def make(members: list[Any]) -> Any:
        new = object.__new__(kind)
        vars(new).update(zip(names, members))  # noqa: B905
        return new

    return make, list(vars(value).values())


class AnySize:
    """Keeps the results of work on pictures of some kinds, and gives them for any size. Threads may share it."""

    def __init__(self) -> None:
        self._results = OrderedDict[Hashable, Any]()
        # A recording that failed is None.
        self._recordings = OrderedDict[Hashable, list[_Recording | None]]()

    def result(self, kind: Hashable, size: Sequence[int], work: Callable[[int, int], _Result]) -> _Result:
        """Gives `work(height, width)`, which may depend on nothing but the `kind` and that size."""
        height, width = size
        if any(map(_is_recorded, size)):  # it is part of other work that is being recorded
            return work(height, width)
        found: _Result | None = self._results.get((kind, height, width))
        if found is None:
            found = self._replayed(kind, height, width, work) or work(height, width)
            _keep(self._results, (kind, height, width), found)
        return found

    def _replayed(self, kind: Hashable, height: int, width: int, work: Callable[[int, int], object]) -> Any:
        """Gives the result from a recording that suits this size, which it may make first. Otherwise it gives None."""
        if (recordings := self._recordings.get(kind)) is None:  # only a kind with two sizes is likely to have many
            _keep(self._recordings, kind, [])
            return None
        for recording in filter(None, recordings):
            if found := recording.replayed(height, width):
                return found
        if len(recordings) >= _MOST_RECORDINGS or recordings.count(None) >= _MOST_FAILURES:
            return None
        recordings.append(new := _Recording.of(work, height, width))
        return new and new.replayed(height, width)


def _keep(kept: OrderedDict[Hashable, Any], key: Hashable, value: object) -> None:
    """Adds a value to a cache, in the place of the oldest if it is full.

    Python searches for garbage whenever its objects have grown in number, so that number is held steady.
    """
    kept[key] = value
    if len(kept) > _MOST_KEPT:
        kept.popitem(last=False)
