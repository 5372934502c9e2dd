/*
 * columns.h
 *		Which columns earlier runs have sent, and whether old rows lack one.
 */
#ifndef RIVET_POSTGRES_COLUMNS_H
#define RIVET_POSTGRES_COLUMNS_H

#include "postgres/selection.h"
#include "postgres/visibility.h"

extern char *columns_save(const Selection *selection);

/*
 * If rows that `visibility` finds old have values in a column that is not among the `saved` ones, a
 * sentence that says so; else NULL.
 */
extern char *columns_unsent(const Selection *selection, const char *saved,
							const Visibility *visibility, Snapshot snapshot);

#endif
