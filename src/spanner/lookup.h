/*
 * lookup.h
 *		Reading the rows of dead letters again.
 */
#ifndef RIVET_SPANNER_LOOKUP_H
#define RIVET_SPANNER_LOOKUP_H

#include "row/source.h"

/* As SourceOps has it. */
extern void spanner_look_up(Source *base, ReadRequest *request, List *keys);

#endif
