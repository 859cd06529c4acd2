"""A small table, and the values that training reads from a file."""

from latentd_runtime.kinds.table.codec import TableCodec
from support import dataset_of

CLEAN = "site,load,count\nCafé,1.5,1200\nnorth,-2.25,7\nnorth,,31\n"


def values_of(schema, tensor):
    columns = TableCodec(schema).write(tensor)
    columns = columns if isinstance(columns, dict) else {str(at): column for at, column in enumerate(columns.T)}
    return {name: [None if cell != cell else cell for cell in column.tolist()] for name, column in columns.items()}


def learned(path, **settings):
    dataset = dataset_of(path, **settings)
    return values_of(dataset.schema, dataset.tensor)
