/*
 * heap_writer.h
 *		Inserting rows straight into a plain table or its partitions, many at a time.
 */
#ifndef RIVET_POSTGRES_HEAP_WRITER_H
#define RIVET_POSTGRES_HEAP_WRITER_H

#include "postgres/target.h"

typedef struct HeapWriter HeapWriter;

/* Needs target->is_plain.  `is_new` says that this transaction created the table. */
extern HeapWriter *heap_writer_begin(const Target *target, bool is_new);

/* Takes a row of target->schema. */
extern void heap_writer_put(HeapWriter *writer, const Row *row);

/* Makes the rows visible to later statements. */
extern void heap_writer_end(HeapWriter *writer);

#endif
