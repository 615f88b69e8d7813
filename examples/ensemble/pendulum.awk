# Stands in for a simulation code: it reads a deck, and prints the pendulum's period in seconds.
{ deck[$1] = $2 }
END {
    if (deck["gravity"] <= 0) {
        print "gravity must be positive" > "/dev/stderr"
        exit 3
    }
    print 2 * atan2(0, -1) * sqrt(deck["length"] / deck["gravity"])
}
