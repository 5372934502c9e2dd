/*
 * sift.h
 *		Finding through the target's index which staged rows are new or changed.
 */
#ifndef RIVET_POSTGRES_SIFT_H
#define RIVET_POSTGRES_SIFT_H

#include "postgres/stage.h"
#include "postgres/target.h"

/* Needs target->is_local_heap and key_index, and the right to read the written columns. */
extern void sift_rows(const Target *target, Stage *rows, Stage *changed, Stage *missing);

#endif
