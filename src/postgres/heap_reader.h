/*
 * heap_reader.h
 *		Reading plain columns of a heap, without the executor's cost for each row.
 */
#ifndef RIVET_POSTGRES_HEAP_READER_H
#define RIVET_POSTGRES_HEAP_READER_H

#include "nodes/execnodes.h"

#include "postgres/scan.h"

typedef struct HeapReader HeapReader;

/* For a started sequential scan of a heap; NULL if it filters or computes anything. */
extern HeapReader *heap_reader_create(const ScanState *node);

/* In place of running that node. */
extern void heap_reader_run(const HeapReader *reader, TableScanDesc scan, ScanCallback callback,
							void *argument);

#endif
