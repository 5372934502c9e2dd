/*
 * columns.h
 *		Which columns earlier runs have sent, and whether old rows lack one.
 */
#ifndef RIVET_POSTGRES_COLUMNS_H
#define RIVET_POSTGRES_COLUMNS_H

#include "postgres/selection.h"
#include "postgres/visibility.h"

/* The `state` of a bookmark, with the columns of now, and the names that `earlier` has known. */
extern char *columns_save(const Selection *selection, const char *state, const char *earlier);

/* Whether `state` was saved with the columns of now. */
extern bool columns_match(const Selection *selection, const char *state);

/*
 * If the target's copy of a row that `visibility` finds old can differ from the row, since the
 * columns have changed after `state` was saved, a sentence that says so; else NULL.
 */
extern char *columns_unsent(const Selection *selection, const char *state,
							const Visibility *visibility, Snapshot snapshot);

#endif
