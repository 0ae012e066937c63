"""The public objects. `emdsl` itself offers them, and imports them only when they are first used."""
