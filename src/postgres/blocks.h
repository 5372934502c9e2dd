/*
 * blocks.h
 *		Running a plan that only scans heaps, a range of blocks at a time.
 */
#ifndef RIVET_POSTGRES_BLOCKS_H
#define RIVET_POSTGRES_BLOCKS_H

#include "nodes/execnodes.h"

#include "postgres/scan.h"

typedef struct BlockScan BlockScan;

/* In place of ExecutorRun(); NULL unless the started plan is sequential scans of heaps alone. */
extern BlockScan *blocks_begin(PlanState *plan);

/* A BlockRange for all of each heap that the plan scans, in its order. */
extern List *blocks_all(const BlockScan *scan);

/* The bytes that a block stands for, with its share of TOAST. */
extern int64 blocks_weight(const BlockScan *scan);

/* Blocks past the leaf's end have no rows, nor has a leaf that the plan leaves out. */
extern void blocks_read(BlockScan *scan, const BlockRange *range, ScanCallback callback,
						void *argument);

#endif
