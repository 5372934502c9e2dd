/*
 * heap_reader.h
 *		Reading plain columns of a whole heap, without the executor's cost for each row.
 */
#ifndef RIVET_POSTGRES_HEAP_READER_H
#define RIVET_POSTGRES_HEAP_READER_H

#include "nodes/execnodes.h"

#include "postgres/scan.h"

/* Whether a started plan is a sequential scan of a heap that filters and computes nothing. */
extern bool heap_reader_can_run(const PlanState *state);

/* In place of ExecutorRun(). */
extern void heap_reader_run(PlanState *state, ScanCallback callback, void *argument);

#endif
