/*
 * crew_size.h
 *		How many workers a read takes.  `wanted` is as in row/crew.h.
 */
#ifndef RIVET_CREW_SIZE_H
#define RIVET_CREW_SIZE_H

/* Those that a read of so many bytes could keep busy. */
extern int crew_size_wanted(int wanted, int64 bytes);

/* Those that the server can spare now. */
extern int crew_size_spare(int wanted);

#endif
